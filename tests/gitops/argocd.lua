-- Runs a script with no more than Argo CD gives it, and prints its result as JSON. Standard input is a Lua chunk that
-- returns the script and its globals.
local script, globals = assert(loadstring(io.read("*a")))()

for _, name in ipairs({ "assert", "error", "ipairs", "next", "pairs", "table", "tonumber", "tostring", "type" }) do
  globals[name] = _G[name]
end
function globals.require(name)
  assert(name == "os", "no such module")
  return { date = os.date, time = os.time }
end
debug.setmetatable("", nil) -- Without the string library, strings have no methods either.

local function encode(value)
  if type(value) == "string" then
    local function escape(character)
      return string.format("\\u%04x", string.byte(character))
    end
    return '"' .. string.gsub(value, '[%c"\\]', escape) .. '"'
  elseif type(value) ~= "table" then
    return tostring(value)
  end
  local parts = {}
  if next(value) == nil or value[1] ~= nil then -- As in Argo CD, an empty table is a list.
    for index, item in ipairs(value) do
      parts[index] = encode(item)
    end
    return "[" .. table.concat(parts, ",") .. "]"
  end
  for key, item in pairs(value) do
    table.insert(parts, encode(key) .. ":" .. encode(item))
  end
  return "{" .. table.concat(parts, ",") .. "}"
end

print(encode(setfenv(assert(loadstring(script)), globals)()))
