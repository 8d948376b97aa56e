-- A chat-room server's part in the cluster: it tells the balancers how many users each of its rooms
-- has, and hears of the other servers. Users come and go on standard input, one a line:
-- "join USER ROOM" or "leave USER".
--
--   tenure run --zookeeper a:2181,b:2181,c:2181 --id r1 scripts/room_server.lua [PORT [CAPACITY]]
local tenure = require "tenure"

local capacity = arg[2] and assert(tonumber(arg[2]), "the capacity must be a number of users")
local room_of, users_in = {}, {}

-- io.read would hold up the callbacks until a line came.
local function read_line()
  return (tenure.exec { "sh", "-c", 'read -r line || [ "$line" ] && printf %s "$line"', stdin = true, capture = true })
end

local function count(room, change)
  if room then
    local users = (users_in[room] or 0) + change
    users_in[room] = users > 0 and users or nil
  end
end

local function serve(app)
  for line in read_line do
    local verb, user, room = line:gsub("^\u{FEFF}", ""):match "^%s*(%a+)%s+(%S+)%s*(.-)%s*$"
    verb = verb and utf8.len(line) and verb:lower()
    if (verb == "join" and room ~= "") or (verb == "leave" and room == "") then
      count(room_of[user], -1)
      room_of[user] = verb == "join" and room or nil
      count(room_of[user], 1)
      app.member:update { load = users_in }
    elseif line:find "%S" then
      tenure.log.warn(('expected "join USER ROOM" or "leave USER" in UTF-8, not "%s"'):format(line))
    end
  end
end

return {
  group = "/examples/services/room",
  member = { port = arg[1] or 9000, capacity = capacity, interval = 0.05 },

  start = function(app)
    tenure.spawn(serve, app)
    -- A report also tells the balancers to stop counting users whom they sent and who never came.
    tenure.every(10, function()
      if app.member then
        app.member:update {}
      end
    end)
  end,

  membership_changed = function(event)
    if event.type ~= "updated" then
      print(("server %s %s"):format(event.member.id, event.type))
    end
  end,
}
