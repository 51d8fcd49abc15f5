-- Which actions an object offers now.
local function action(label, icon, offered)
  return { displayName = label, iconClass = "fa fa-fw fa-" .. icon, disabled = not offered }
end

if obj.kind == "Run" then
  local ended = obj.status and obj.status.completionTime
  return { stop = action("Stop", "stop", not ended and not obj.spec.stop) }
end

local actions = {
  suspend = action("Suspend", "pause", not obj.spec.suspend),
  resume = action("Resume", "play", obj.spec.suspend),
}
if obj.kind == "FileTrigger" then
  actions.poll = action("Poll now", "sync", not obj.spec.suspend)
elseif obj.kind == "Pipeline" then
  local required = {}
  for _, parameter in ipairs(obj.spec.parameters or {}) do
    if parameter.default == nil then
      table.insert(required, { name = parameter.name })
    end
  end
  -- actionParams exists from Argo CD 3.1, the first that can ask for values.
  actions["run-now"] = action("Run now", "bolt", #required == 0 or actionParams ~= nil)
  if #required > 0 then
    actions["run-now"].params = required
  end
end
return actions
