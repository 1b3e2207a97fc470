"""A checkpoint as a tree of groups and datasets, whichever container it came in."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from codegen.errors import CodegenError, quoted
from codegen.model.arrays import Floats


@dataclass(frozen=True)
class Dataset:
    """Read on demand, so that its size is checked first and training extras cost nothing."""

    shape: tuple[int, ...]
    read: Callable[[], Floats]

    @classmethod
    def of(cls, array: Floats) -> Dataset:
        return cls(array.shape, lambda: array)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dimensions(self) -> dict[str, str]:
        """The shape, as RLtools' attributes."""
        sizes = {f"dim_{axis}": str(size) for axis, size in enumerate(self.shape)}
        return {"num_dims": str(len(self.shape)), **sizes}


@dataclass
class Group:
    attributes: dict[str, str] = field(default_factory=dict)
    children: dict[str, Group | Dataset] = field(default_factory=dict)

    def find(self, path: str) -> Group | Dataset | None:
        node: Group | Dataset | None = self
        for name in path.split("/"):
            node = node.children.get(name) if isinstance(node, Group) else None
        return node

    def group(self, path: str) -> Group:
        node = self.find(path)
        if not isinstance(node, Group):
            raise CodegenError(f"the group {quoted(path)} is missing")
        return node

    def dataset(self, path: str) -> Dataset:
        node = self.find(path)
        if not isinstance(node, Dataset):
            raise CodegenError(f"the dataset {quoted(path)} is missing")
        return node

    def attribute(self, name: str) -> str:
        if name not in self.attributes:
            raise CodegenError(f"the attribute {quoted(name)} is missing")
        return self.attributes[name]

    def number(self, name: str) -> float:
        try:
            return float(self.attribute(name))
        except ValueError:
            raise CodegenError(f"{name} is not a number") from None

    def put(self, path: str, node: Group | Dataset) -> None:
        parent, _, name = path.rpartition("/")
        self.ensure(parent).children[name] = node

    def ensure(self, path: str) -> Group:
        """The group at `path`, made along with its parents if it is new."""
        group = self
        for name in filter(None, path.split("/")):
            group.children.setdefault(name, Group())
            group = group.group(name)
        return group


def whole_number(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise CodegenError(f"{what} is {quoted(text)}, which is not a whole number")
    return int(text)
