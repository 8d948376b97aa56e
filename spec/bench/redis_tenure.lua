-- tenure's side of redis.lua.
local report = require "spec.support.report"
local tenure = require "tenure"

local target = tenure.json.decode(arg[1])
local db = assert(tenure.redis(target.url, { tls = target.tls, timeout = 60 }))
local keys, values = {}, {}
for index = 1, 1000 do
  keys[index] = ("key:%012d"):format(index - 1)
  values[index] = keys[index]:rep(4)
end

local function check(replies, size)
  for index = 1, size do
    if replies[index] ~= values[(index - 1) % 1000 + 1] then
      error("a wrong reply")
    end
  end
end

local function batch(method, size)
  local function add(p)
    for index = 0, size - 1 do
      p:get(keys[index % 1000 + 1])
    end
  end
  return function() check(assert(method(db, add)), size) end
end

-- Each returns a function that does the work once, and perhaps something to close afterwards.
local works = {}

function works.get()
  return function(turn) assert(db:get(keys[turn % 1000 + 1]) == values[turn % 1000 + 1]) end
end

function works.pipeline(size)
  return batch(db.pipeline, size)
end

function works.transaction(size)
  return batch(db.transaction, size)
end

function works.mget(size)
  local some = table.move(keys, 1, size, 1, {})
  return function() check(assert(db:mget(some)), size) end
end

function works.large(size)
  local value = ("x"):rep(size)
  return function() assert(db:set("large", value) and db:get("large") == value) end
end

function works.script()
  local get = db:script "return redis.call('GET', KEYS[1])"
  return function(turn) assert(get { keys[turn % 1000 + 1] } == values[turn % 1000 + 1]) end
end

function works.pubsub(size)
  local missing, waiter = 0, nil
  local subscription = assert(db:subscribe("tenure", function(message)
    assert(message == values[1])
    missing = missing - 1
    if missing == 0 then
      waiter:cancel()
    end
  end))
  local function add(p)
    for _ = 1, size do
      p:publish("tenure", values[1])
    end
  end
  return function()
    missing, waiter = size, tenure.spawn(tenure.sleep, 60)
    assert(db:pipeline(add))
    waiter:join()
    assert(missing == 0)
  end, subscription
end

local function run(work, size, tasks, seconds)
  local once, resource = works[work](size)
  local _ <close> = resource
  local now, times, count, running = tenure.now, {}, 0, {}
  local began = now()
  for task = 1, tasks do
    running[task] = tenure.spawn(function()
      local before = now()
      repeat
        once(count + task)
        local after = now()
        count = count + 1
        times[count], before = after - before, after
      until after - began >= seconds
    end)
  end
  for _, task in ipairs(running) do
    task:join()
  end
  local rate = count * (work == "large" and 1 or size) / (now() - began)
  return { rate = rate, p99 = report.percentile(times, 99) }
end

io.stdout:setvbuf "line"
for line in io.lines() do
  local work, size, tasks, seconds = line:match "^run\t(%a+)\t(%d+)\t(%d+)\t(.+)"
  if work then
    print("run", tenure.json.encode(run(work, tonumber(size), tonumber(tasks), tonumber(seconds))))
  else
    tenure.sleep(tonumber(line:match "^idle\t(.+)"))
  end
end
