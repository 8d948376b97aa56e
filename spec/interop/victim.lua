-- A tenure contender in a process of its own, to be killed. Arguments: servers, timeout, recipe, path.
local tenure = require "tenure"

local servers, timeout, recipe, path = ...
local zk = assert(tenure.zookeeper(servers, { session_timeout = tonumber(timeout) }))
require("spec.interop.recipes").stand(zk, recipe, path, "victim")
tenure.run()
