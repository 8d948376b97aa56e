-- Works out who led when from the contenders' own records, which sampler.lua writes.
local timeline = {}

-- A longer gap between two looks means that the process was not running. Any program can be paused
-- between asking and acting, which is what tokens are for, so that time does not count as leading.
local LONGEST_GAP = 1

---@class Span a stretch in which a contender certainly said that it led
---@field record string
---@field term integer
---@field from number
---@field to number

---@param records string[] files
---@return Span[] spans in order of their beginnings
function timeline.read(records)
  local spans = {}
  for _, record in ipairs(records) do
    local span
    for line in io.lines(record, "L") do
      local term, before, after = line:match "^(%d+) (%S+) (%S+)\n"
      term, before, after = tonumber(term), tonumber(before), tonumber(after)
      if span and span.term == term and after - span.to < LONGEST_GAP then
        span.to = math.max(span.to, before)
      elseif term and after - before < LONGEST_GAP then
        span = { record = record, term = term, from = after, to = after }
        spans[#spans + 1] = span
      end
    end
  end
  table.sort(spans, function(a, b) return a.from < b.from end)
  return spans
end

---@class Summary
---@field two number seconds with more than one leader
---@field none number seconds with no leader
---@field ended integer terms that were over by the end
---@field leaders integer at the end
---@field tokens_rise boolean

---@param spans Span[]
---@param from number
---@param to number
---@return Summary
function timeline.summarize(spans, from, to)
  local summary = { two = 0, none = 0, ended = 0, leaders = 0, tokens_rise = true }
  local edges, ends, highest = { { to, 0 } }, {}, -1
  for _, span in ipairs(spans) do
    if span.from <= to and span.to >= from then
      edges[#edges + 1] = { math.max(span.from, from), 1 }
      edges[#edges + 1] = { math.min(span.to, to), -1 }
      local key = span.record .. " " .. span.term
      if not ends[key] then
        summary.tokens_rise = summary.tokens_rise and span.term > highest
        highest = span.term
      end
      ends[key] = span.to
    end
  end
  table.sort(edges, function(a, b) return a[1] < b[1] end)
  local time, leaders = from, 0
  for _, edge in ipairs(edges) do
    summary.two = summary.two + (leaders > 1 and edge[1] - time or 0)
    summary.none = summary.none + (leaders == 0 and edge[1] - time or 0)
    time, leaders = edge[1], leaders + edge[2]
  end
  for _, last in pairs(ends) do
    local count = last < to and "ended" or "leaders"
    summary[count] = summary[count] + 1
  end
  return summary
end

return timeline
