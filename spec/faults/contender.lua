-- A host script that only records when it leads, in the file that is its argument.
local sampler = require "spec.support.sampler"

local sample

return {
  start = function(app)
    sample = sampler.start(app.args[1], 0.002, function() return app.election end)
  end,
  is_leader = function()
    sample()
  end,
}
