"""Every public name with its parameters, and every flag. Run with a released xclust, it prints them."""

import inspect
from importlib import import_module

import typer

from xclust._cli.app import app


def _parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        position = f" at {place}" * (parameter.kind < parameter.VAR_POSITIONAL)
        default = f"={parameter.default!r}" * (parameter.default is not parameter.empty)
        yield f"{name}({parameter.name}{default}){position}"


def _members(name, value):
    yield name
    if callable(value) and not isinstance(value, property):
        yield from _parameters(name, value)
    if inspect.isclass(value):
        for kind in (kind for kind in value.__mro__ if kind.__module__.startswith("xclust")):
            for member in (member for member in vars(kind) if not member.startswith("_")):
                yield from _members(f"{name}.{member}", getattr(value, member))


def surface():
    for module in map(import_module, ["xclust", "xclust.metrics", "xclust.plot", "xclust.torch"]):
        for name in module.__all__:
            yield from _members(f"{module.__name__}.{name}", getattr(module, name))
    for name, command in typer.main.get_command(app).commands.items():
        flags = (flag for parameter in command.params for flag in parameter.opts)
        yield from (f"xclust {name} {flag}" for flag in flags if flag.startswith("-"))


if __name__ == "__main__":
    print(*sorted(set(surface())), sep="\n")
