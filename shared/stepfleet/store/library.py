"""Assembles the Lua files into one Redis function library.

`lua/NAME.lua` is the body of one function, with `args`. `lua/lib/NAME.lua` fills the table `NAME`,
which every file can use. All see `prefix`, `effects` and `hint`. Names carry a digest of the code,
so that two releases can run side by side during an upgrade.
"""

from pathlib import Path

from stepfleet.codec import digest

_FOLDER = Path(__file__).with_name("lua")

_PRELUDE = """
local prefix, hints
local effects = {}
local function hint(kind, subject)
  hints[#hints + 1] = {kind, subject or ''}
end
local function register(name, flags, body)
  redis.register_function{function_name = name, flags = flags, callback = function(keys, args)
    prefix, hints = keys[1], {}
    local result = body(args)
    if result == nil then result = false end
    return {result, hints}
  end}
end
"""

# Work that was accepted must be able to finish in a full Redis. These add new work.
_REFUSED_WHEN_FULL = {"accept", "manifest_publish"}


def _assemble() -> tuple[str, str]:
    modules = {path.stem: path.read_text("utf-8") for path in sorted(_FOLDER.glob("lib/*.lua"))}
    bodies = {path.stem: path.read_text("utf-8") for path in sorted(_FOLDER.glob("*.lua"))}
    name = "stepfleet_" + digest(repr((_PRELUDE, modules, bodies)))[:10]
    parts = [f"#!lua name={name}", _PRELUDE]
    parts += [f"local {module} = {{}}" for module in modules]
    parts += [f"do\n{source}end" for source in modules.values()]
    for function, body in bodies.items():
        flags = "{}" if function in _REFUSED_WHEN_FULL else "{'allow-oom'}"
        parts.append(f"register('{name}_{function}', {flags}, function(args)\n{body}end)")
    return name, "\n".join(parts)


NAME, SOURCE = _assemble()
