"""The interface that directories, zip files and tar files share."""

import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from hpdask import HpdaskError
from hpdask.readers.containers import Member, open_container

CONTENTS = {("top", "v_a", "e1.csv"): b"1,2\n", ("top", "v_a", "ref.csv"): b"3,4\n5,6\n", ("empty.txt",): b""}
IGNORED_PARTS = [("top", "v_a", "._ref.csv"), ("__MACOSX", "ref.csv")]


@pytest.fixture
def directory():
    for parts in [*CONTENTS, *IGNORED_PARTS]:
        path = Path("files", *parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(CONTENTS.get(parts, b"ignored"))
    return Path("files")


@pytest.mark.parametrize("archive_format", [None, "zip", "tar", "gztar"])
def test_pickled_members_are_read_through_another_handle(directory, archive_format):
    path = Path(shutil.make_archive("files", archive_format, directory)) if archive_format else directory
    with open_container(path) as container:
        members = pickle.loads(pickle.dumps(list(container.iter_members())))
    assert sorted(member.parts for member in members) == sorted(CONTENTS)
    with open_container(path) as container:
        for member in members:
            expected_content = CONTENTS[member.parts]
            assert member.size == len(expected_content)
            assert container.read_member(member, max_bytes=100) == expected_content
            assert container.read_member(member, max_bytes=2) == expected_content[:2]


@pytest.mark.parametrize(
    ("name", "is_absolute", "has_parent_reference"),
    [
        ("./v_a//ref.png", False, False),
        ("v_a\\ref.png", False, False),
        ("/v_a/ref.png", True, False),
        ("\\v_a\\ref.png", True, False),
        ("C:/v_a/ref.png", True, False),
        ("top\\..\\v_a\\ref.png", False, True),
    ],
)
def test_member_name_is_parsed_with_either_separator(name, is_absolute, has_parent_reference):
    member = Member.from_archive_entry(name, size=0, position=0, unreadable_reason=None)
    assert member.parts[-2:] == ("v_a", "ref.png")
    assert member.is_absolute == is_absolute
    assert member.has_parent_reference == has_parent_reference
    assert not member.is_ignored


def test_link_in_tar_is_listed_but_not_read(directory):
    Path("link.csv").symlink_to(directory / "empty.txt")
    with tarfile.open("files.tar", "w") as archive:
        archive.add("link.csv")
    with open_container(Path("files.tar")) as container:
        (member,) = container.iter_members()
        with pytest.raises(HpdaskError, match=r"link\.csv: is a link"):
            container.read_member(member, max_bytes=100)


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_duplicate_zip_name_does_not_bypass_the_compression_check():
    with zipfile.ZipFile("files.zip", "w") as archive:
        archive.writestr("ref.csv", "1\n", zipfile.ZIP_DEFLATED)
        archive.writestr("ref.csv", "2\n", zipfile.ZIP_BZIP2)
    with open_container(Path("files.zip")) as container:
        deflated_member, _ = container.iter_members()
        with pytest.raises(HpdaskError, match="unsupported compression method"):
            container.read_member(deflated_member, max_bytes=100)
