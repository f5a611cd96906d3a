"""Writes api.md from the docstrings of the public names."""

import inspect
from pathlib import Path

import jaxinv as ji

MODULES = [
    "operators",
    "psfs",
    "likelihoods",
    "priors",
    "noise",
    "camera",
    "gaussian",
    "decisions",
    "potentials",
    "testing",
    "bayesnet",
]


def call(name: str, thing: object) -> str:
    """The signature without annotations, whose text differs between versions of JAX."""
    if isinstance(thing, property) or not callable(thing):
        return name
    parameters = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters
    bare = [p.replace(annotation=p.empty) for p in parameters.values() if p.name != "self"]
    shown = [
        p.replace(default=...) if callable(p.default) and p.default is not p.empty else p
        for p in bare
    ]
    return f"{name}{inspect.Signature(shown)}".replace("Ellipsis", "…")


def entry(name: str, thing: object) -> str:
    text = inspect.cleandoc(thing.__doc__ or "").replace("\nArgs:\n", "\n")
    lines = [f"### `{call(name, thing)}`", text]
    if inspect.isclass(thing):
        lines.append(
            "\n".join(
                f"- `{call(key, member)}`: {' '.join(inspect.getdoc(member).split())}"
                for key, member in members(thing).items()
            )
        )
    return "\n\n".join(filter(None, lines))


def members(kind: type) -> dict[str, object]:
    """Documented methods, of the class itself or of a base that has no entry of its own."""
    found = {}
    for base in reversed(kind.__mro__):
        if base is kind or (base.__module__.startswith("jaxinv") and base not in PUBLIC.values()):
            for key, member in vars(base).items():
                member = getattr(member, "method", member)  # Equinox wraps methods
                described = inspect.isfunction(member) or inspect.isdatadescriptor(member)
                if not key.startswith("_") and described and member.__doc__:
                    found[key] = member
    return found


PUBLIC = {name: getattr(ji, name) for name in ji.__all__ if name not in MODULES} | {
    f"{module}.{name}": getattr(getattr(ji, module), name)
    for module in MODULES
    for name in getattr(ji, module).__all__
}


def reference() -> str:
    parts = ["# API reference", "Made from the docstrings by `python docs/make_api.py`."]
    for module in ["", *MODULES]:
        parts.append(f"## `jaxinv{'.' * bool(module)}{module}`")
        parts += [entry(n, thing) for n, thing in PUBLIC.items() if n.rpartition(".")[0] == module]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
