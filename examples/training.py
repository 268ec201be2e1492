"""Train a descriptor, select its checkpoint on the validation split, and test it once.

It requires the torch and demo extras, and extracts its own patches so that it runs offline. With the benchmark's
patches in the store, use the splits `a-val` and `a`, and skip `create_store`.
"""

import copy
import itertools
import tempfile
from pathlib import Path

import torch
from photographs import make_sequences
from torch import nn
from torch.nn import functional

import hpdask

TEST_SPLIT = "holdout"
VALIDATION_SPLIT = "holdout-val"
PHOTOGRAPHS = ("brick", "camera", "clock", "coins", "grass", "gravel", "moon", "page")

PATCH_SIZE = 32
BATCH_SIZE = 64
EPOCH_COUNT = 3
STEPS_PER_EPOCH = 30
INVERSE_TEMPERATURE = 20


class DescriptorNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = [nn.InstanceNorm2d(1)]
        for in_channels, out_channels in itertools.pairwise([1, 8, 16, 32]):
            layers.append(nn.Conv2d(in_channels, out_channels, kernel_size=3, stride=2, padding=1))
            layers.append(nn.BatchNorm2d(out_channels))
            layers.append(nn.ReLU())
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 4 * 4, 32))

    def forward(self, patches: torch.Tensor) -> torch.Tensor:  # [n, 1, 32, 32], from 0 to 1
        return functional.normalize(self.layers(patches))


def create_store(directory: Path) -> Path:
    """Return a new store with patches of PHOTOGRAPHS, and tasks for them."""
    store = directory / "hpdask.zarr"
    hpdask.cut(make_sequences(directory / "photos", PHOTOGRAPHS), max_patches=80, store=store)
    hpdask.tasks(store=store)
    return store


def load_training_patches(store: Path) -> torch.Tensor:
    """Return `[image, patch, 1, y, x]` from 0 to 1, of the sequences that are neither validated nor tested on."""
    patches = hpdask.load_patches(split=VALIDATION_SPLIT, subset="train", patch_size=PATCH_SIZE, store=store)
    return torch.from_numpy(patches.values).float().unsqueeze(2) / 255


def train_epoch(model: nn.Module, optimizer: torch.optim.Optimizer, patches: torch.Tensor) -> None:
    """Minimise a contrastive loss, whose positive pairs are one patch in two images."""
    image_count, patch_count = patches.shape[:2]
    for _ in range(STEPS_PER_EPOCH):
        patch_indices = torch.randperm(patch_count)[:BATCH_SIZE]
        anchor_images, positive_images = torch.randint(image_count, (2, len(patch_indices)))
        anchors = model(patches[anchor_images, patch_indices])
        positives = model(patches[positive_images, patch_indices])
        similarities = INVERSE_TEMPERATURE * (anchors @ positives.T)
        loss = functional.cross_entropy(similarities, torch.arange(len(patch_indices)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def train_and_test(store: Path) -> None:
    torch.manual_seed(0)
    model = DescriptorNetwork()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    patches = load_training_patches(store)
    checkpoints = []
    for epoch in range(EPOCH_COUNT):
        if epoch > 0:  # epoch 0 scores the untrained model
            train_epoch(model, optimizer, patches)
        # `evaluate` sets eval mode and restores the previous mode. Without a name, it stores no descriptor.
        scores = hpdask.evaluate(model, split=VALIDATION_SPLIT, task="matching", patch_size=PATCH_SIZE, store=store)
        validation_map = hpdask.get_metrics(scores)[f"{VALIDATION_SPLIT}/matching"]
        checkpoints.append((validation_map, epoch, copy.deepcopy(model.state_dict())))
        print(f"epoch {epoch}: validation matching mAP {100 * validation_map:.1f}")

    _, best_epoch, best_weights = max(checkpoints, key=lambda checkpoint: checkpoint[0])
    model.load_state_dict(best_weights)
    metadata = {"epoch": best_epoch}
    scores = hpdask.evaluate(model, name="net", split=TEST_SPLIT, patch_size=PATCH_SIZE, metadata=metadata, store=store)
    print(f"\nepoch {best_epoch} on the test split:\n{hpdask.table(scores)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        train_and_test(create_store(Path(temporary_directory)))
