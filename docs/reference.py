"""A MkDocs hook that writes the API reference from the docstrings."""

import inspect
import re

import forgec
import forgec.numpy

MODULES = (
    forgec,
    forgec.intrinsics,
    forgec.stdlib,
    forgec.stdlib.warp,
    forgec.stdlib.block,
    forgec.stdlib.tile,
    forgec.stdlib.random,
)
# Users never call these classes.
MADE_BY_FORGEC = "Array Autotuned Benchmark CompileError Compiled Const Device Kernel Layout".split()
MARKER = "<!-- reference -->"


def on_page_markdown(markdown, **_):
    return markdown.replace(MARKER, "\n".join(map(_section, MODULES))) if MARKER in markdown else markdown


def public_names(module):
    """Each name and what it stands for, with a class's own members after it."""
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value) or (module is forgec and name in forgec.intrinsics.__all__):
            continue
        yield name, value
        if inspect.isclass(value):
            owners = [base for base in value.__mro__ if base.__module__.startswith("forgec")]
            members = {key: member for base in reversed(owners) for key, member in vars(base).items()}
            for key, member in members.items():
                if not key.startswith("_") and inspect.getdoc(member) and _is_ours(member):
                    yield f"{name}.{key}", member


def _is_ours(member):
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    return inspect.isfunction(function)


def _section(module):
    entries = (
        f"{'####' if '.' in name else '###'} `{name}`\n\n"
        f"{_signature(name, value)}{_description(name, value)}\n"
        for name, value in public_names(module)
    )
    return "\n".join([f"## `{module.__name__}`\n", *entries])


def _description(name, value):
    if name == "Const":
        return "Marks a parameter or field that is known at compile time, as in `n: fc.Const[int]`."
    return inspect.getdoc(value)


def _signature(name, value):
    if name in MADE_BY_FORGEC:
        return ""
    try:
        parameters = list(inspect.signature(value).parameters.values())
    except (TypeError, ValueError):
        return ""
    if name.startswith("Array.") and [each.name for each in parameters] == ["self", "args", "kwargs"]:
        function = getattr(forgec.numpy, value.__name__)  # The method passes its arguments on to this.
        parameters = list(inspect.signature(function).parameters.values())[1:]
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    text = str(inspect.Signature(bare))
    text = re.sub(
        r"<class '(?:numpy\.)?(\w+)'>", r"\1", re.sub(r"<built-in function (\w+)>", r"operator.\1", text)
    )
    text = re.sub(r"<[^<>]* at 0x\w+>", "...", text)
    return f"```python\n{name}{text}\n```\n\n"
