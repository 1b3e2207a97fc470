"""Writing files so that a failure loses nothing."""

import os
from collections.abc import Mapping
from pathlib import Path

from codegen.errors import CodegenError


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """Replaces no file until every one of them is complete on disk."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            final = path.resolve()
            if final.exists() and not final.is_file():
                raise CodegenError(f"cannot write {path}: it exists and is not a regular file")
            final.parent.mkdir(parents=True, exist_ok=True)
            draft = final.with_name(f".{os.urandom(8).hex()}.draft")
            with draft.open("xb") as stream:
                drafts[draft] = final
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
        for draft, final in drafts.items():
            draft.replace(final)
    except OSError as error:
        raise CodegenError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)
