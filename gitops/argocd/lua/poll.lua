-- Any new value asks for a poll. Argo CD offers os only through require.
local os = require("os")
obj.metadata.annotations = obj.metadata.annotations or {}
obj.metadata.annotations["onset.dev/poll-requested"] = os.date("!%Y-%m-%dT%H:%M:%SZ")
return obj
