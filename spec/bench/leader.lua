-- The least that a host script does to lead. The servers and the election are given as flags.
local tenure = require "tenure"

return {
  is_leader = function()
    print("leads", ("%.6f"):format(tenure.now()))
  end,
}
