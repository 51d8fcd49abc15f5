-- A manual Run, as `onset run` makes it. It has none of the Pipeline's labels, so Argo CD never prunes it.
local name = obj.metadata.name
local spec = { pipeline = name }
for _, parameter in ipairs(obj.spec.parameters or {}) do
  local value = actionParams and actionParams[parameter.name]
  if value ~= nil and value ~= "" then
    -- Made only when needed: Argo CD would send an empty table as a list.
    spec.parameters = spec.parameters or {}
    spec.parameters[parameter.name] = value
  elseif parameter.default == nil then
    error("the parameter " .. parameter.name .. " needs a value", 0)
  end
end

local owner = { apiVersion = obj.apiVersion, kind = obj.kind, name = name, uid = obj.metadata.uid, controller = true }
local metadata = {
  generateName = name .. "-",
  namespace = obj.metadata.namespace,
  labels = { ["onset.dev/pipeline"] = name },
  annotations = { ["onset.dev/pipeline-uid"] = obj.metadata.uid },
  ownerReferences = { owner },
}
local run = { apiVersion = obj.apiVersion, kind = "Run", metadata = metadata, spec = spec }
return { { operation = "create", resource = run } }
