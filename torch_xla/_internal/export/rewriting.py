"""Replaces all marks by what they stand for."""

from torch_xla._internal.export import composites, constants, custom_calls, locations
from torch_xla._internal.export.mlir import Module


def resolve_marks(module: Module) -> None:
    constants.apply(module["main"])
    custom_calls.apply(module["main"])
    locations.apply(module["main"])
    for block in module["main"].walk():
        block.remove_dead_operations()
    composites.outline(module)
