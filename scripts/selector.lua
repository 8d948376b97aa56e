-- The hosts that run this script take turns. Each leads for as long as take_leadership runs.
--
--   tenure run --dev scripts/selector.lua
--   tenure run --zookeeper a:2181,b:2181,c:2181 scripts/selector.lua
local tenure = require "tenure"

return {
  election = "/examples/selector",
  auto_requeue = true,

  take_leadership = function(term, app)
    print(("%s takes a turn, with token %d"):format(app.id, term.token))
    local _ <close> = tenure.defer(function()
      print(app.id .. " ends its turn")
    end)
    tenure.sleep(1)
  end,
}
