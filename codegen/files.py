"""Writing files so that a failure loses nothing."""

import errno
import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from codegen.errors import CodegenError


def write_atomically(contents: Mapping[Path, bytes], obsolete: Collection[Path] = ()) -> None:
    """Changes no file until every one is complete on disk. Then it changes them all, even after a Ctrl-C."""
    drafts: dict[Path, Path] = {}
    new_folders: list[Path] = []
    try:
        for path, content in contents.items():
            final = Path(os.path.realpath(path))
            draft = final.with_name(f".{os.urandom(8).hex()}.draft")
            drafts[draft] = final
            try:
                new_folders[:0] = [folder for folder in final.parents if not folder.exists()]
                _write_draft(draft, content, final)
            except OSError as error:
                raise CodegenError(f"cannot write {path}: {error.strerror}") from None
        try:
            _commit(drafts, obsolete)
        except KeyboardInterrupt:
            _commit(drafts, obsolete)
            raise
    except BaseException:
        for remove in (*(draft.unlink for draft in drafts), *(folder.rmdir for folder in new_folders)):
            with suppress(OSError):
                remove()
        raise


def _write_draft(draft: Path, content: bytes, final: Path) -> None:
    if final.exists() and not final.is_file():
        raise OSError(errno.EEXIST, "it exists and is not a regular file")
    if final.exists() and not os.access(final, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    with suppress(FileExistsError):  # a file in the folder's place gets a clearer message below
        final.parent.mkdir(parents=True, exist_ok=True)
    with draft.open("xb") as stream:
        if final.exists():
            shutil.copymode(final, draft)
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def _commit(drafts: Mapping[Path, Path], obsolete: Collection[Path]) -> None:
    try:
        for path in obsolete:
            path.unlink(missing_ok=True)
        for draft, path in drafts.items():
            if draft.exists():
                draft.replace(path)
    except OSError as error:
        raise CodegenError(f"cannot replace {path}: {error.strerror}") from None
