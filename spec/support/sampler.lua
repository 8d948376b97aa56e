-- Records when a latch leads, for timeline.lua: a line for each look that found it leading, with
-- its token and the times just before and after. The looking is no task of the term, so it would
-- see a has_leadership() that stayed true for too long.
local tenure = require "tenure"

local sampler = {}

---@param path string the file to append to
---@param period number
---@param get_latch fun(): any? there may be none yet
---@return fun() sample to call from is_leader, so that the record begins when the term does
function sampler.start(path, period, get_latch)
  local record = assert(io.open(path, "a"))
  record:setvbuf "line"
  local function sample()
    local latch = get_latch()
    local term, before = latch and latch:term(), tenure.now()
    if term and latch:has_leadership() then
      local after = tenure.now()
      if latch:term() == term then
        assert(record:write(("%d %.6f %.6f\n"):format(term.token, before, after)))
      end
    end
  end
  tenure.every(period, sample)
  return sample
end

return sampler
