-- One shape for a latch, a selector and a lock, as Contenders.java has for Curator's.
local tenure = require "tenure"

local recipes = {}

---Queues a contender that leads until it is closed.
---@param zk any
---@param recipe "latch"|"selector"|"lock"
---@param path string
---@param id string
---@param clean_up? fun() runs as its work stops
---@return { led?: number, stopped?: number, term?: any, close: fun() }
function recipes.stand(zk, recipe, path, id, clean_up)
  local contender = {}
  local function work(term)
    contender.led, contender.term = tenure.now(), term
    local _ <close> = tenure.defer(function()
      if clean_up then
        clean_up()
      end
      contender.stopped = tenure.now()
    end)
    tenure.sleep(math.huge)
  end
  if recipe == "lock" then
    local task = tenure.spawn(function()
      local term <close> = assert(zk:lock(path, { id = id }))
      work(term)
    end)
    contender.close = function() task:cancel() end
  else
    local callback = recipe == "latch" and "is_leader" or "take_leadership"
    local handle = assert(zk[recipe](zk, path, { id = id, [callback] = work }))
    contender.close = function() handle:close() end
  end
  return contender
end

return recipes
