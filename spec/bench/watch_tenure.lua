-- tenure's part in watch.lua, which describes the commands.
local tenure = require "tenure"

local function connect(servers, on_state)
  return assert(tenure.zookeeper(servers, { session_timeout = 30, on_state = on_state }))
end

local reader, writer = connect(arg[1]), connect(arg[1])
local commands = {}

function commands.load(path)
  local start = tenure.now()
  local cache <close> = assert(reader:tree_cache(path))
  assert(cache:await(60))
  local seconds, bytes = tenure.now() - start, 0
  for _, each in ipairs(assert(cache:paths())) do
    bytes = bytes + #cache:get(each)
  end
  return { seconds = seconds, nodes = cache:size(), bytes = bytes }
end

function commands.latency(path, count, data)
  local heard, heard_at = 0, 0
  local group <close> = assert(reader:group(path, {
    on_change = function()
      heard, heard_at = heard + 1, tenure.now()
    end,
  }))
  assert(group:await(60))
  while heard < group:size() do
    tenure.sleep(0.001)
  end
  local function time_event(write, ...)
    group:changed(0)
    local before, start = heard, tenure.now()
    assert(write(writer, path .. "/extra", ...))
    assert(group:changed(60))
    while heard == before do -- the group may know of it a turn before its callback
      tenure.sleep(0)
    end
    return heard_at - start
  end
  local times = { join = {}, update = {}, leave = {} }
  for i = 1, tonumber(count) do
    times.join[i] = time_event(writer.create, data)
    times.update[i] = time_event(writer.set, data)
    times.leave[i] = time_event(writer.delete)
  end
  times.size = group:size()
  return times
end

local follower, followed, updates, updated_at, reconnected_at

function commands.follow(servers, path)
  updates = 0
  follower = connect(servers, function(state)
    if state == "reconnected" then
      reconnected_at = tenure.now()
    end
  end)
  local initialized = false
  followed = assert(follower:tree_cache(path, {
    on_change = function(event)
      initialized = initialized or event.type == "initialized"
      if event.type == "updated" then
        updates, updated_at = updates + 1, tenure.now()
      end
    end,
  }))
  while not initialized do
    tenure.sleep(0.01)
  end
  return {}
end

function commands.recover(changes)
  while updates < tonumber(changes) do
    tenure.sleep(0.01)
  end
  local _ <close> = follower
  return { seconds = updated_at - reconnected_at, nodes = followed:size() }
end

function commands.picks(path, strategy, count, key_count)
  local group <close> = assert(reader:group(path))
  assert(group:await(60))
  local keys, picked, distinct = {}, {}, 0
  key_count = tonumber(key_count) or 1
  for i = 1, strategy:find "_key$" and key_count or 0 do
    keys[i - 1] = "room" .. i
  end
  strategy = strategy:gsub("_key$", "")
  local start = tenure.now()
  for i = 1, tonumber(count) do
    picked[group:pick(strategy, keys[i % key_count]).id] = true
  end
  local seconds = tenure.now() - start
  for _ in pairs(picked) do
    distinct = distinct + 1
  end
  return { rate = count / seconds, picked = distinct }
end

io.stdout:setvbuf "line"
for line in io.lines() do
  local words = {}
  for word in line:gmatch "%S+" do
    words[#words + 1] = word
  end
  print(words[1], tenure.json.encode(commands[words[1]](table.unpack(words, 2))))
end
