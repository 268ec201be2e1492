"""Compare two training methods over three seeds each, from their checkpoints. Requires the torch and demo extras."""

import tempfile
from pathlib import Path

import torch
from training import PATCH_SIZE, TEST_SPLIT, DescriptorNetwork, create_store, load_training_patches, train_epoch

import hpdask

LEARNING_RATES = {"slow": 1e-4, "fast": 3e-3}
SEEDS = (1, 2, 3)


def train_checkpoints(store: Path, directory: Path) -> dict[str, dict[str, str | int]]:
    """Save a checkpoint for each method and seed in `directory`. Return their metadata by file stem."""
    patches = load_training_patches(store)
    metadata_by_stem = {}
    for method, learning_rate in LEARNING_RATES.items():
        for seed in SEEDS:
            torch.manual_seed(seed)
            model = DescriptorNetwork()
            train_epoch(model, torch.optim.Adam(model.parameters(), lr=learning_rate), patches)
            stem = f"{method}-{seed}"
            torch.save(model.state_dict(), directory / f"{stem}.pt")
            metadata_by_stem[stem] = {"method": method, "seed": seed}
    return metadata_by_stem


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        store = create_store(directory)
        metadata_by_stem = train_checkpoints(store, directory)
        hpdask.evaluate(
            DescriptorNetwork(),
            name="net",
            weights=directory / "*.pt",
            metadata={f"net/{stem}": metadata for stem, metadata in metadata_by_stem.items()},
            keep="scores",
            split=TEST_SPLIT,
            task="matching",
            patch_size=PATCH_SIZE,
            store=store,
        )
        print(hpdask.table("net/*", group_by="method", store=store))
        print(hpdask.compare("net/*", group_by="method", format="text", store=store))
