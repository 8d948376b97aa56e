-- Sends each new user to the server where their room is least busy. It reads "USER ROOM" from
-- standard input, one a line, and ends with its input. The servers run room_server.lua.
--
--   tenure run --zookeeper a:2181,b:2181,c:2181 scripts/room_balancer.lua
local tenure = require "tenure"

-- io.read would hold up the callbacks until a line came.
local function read_line()
  return (tenure.exec { "sh", "-c", 'read -r line || [ "$line" ] && printf %s "$line"', stdin = true, capture = true })
end

local function route(group, user, room)
  local server, why = group:pick("least_loaded", room)
  if server then
    print(("%s in %s goes to %s at %s:%s"):format(user, room, server.id, server.address, server.port))
  else
    print(("%s in %s is turned away: %s"):format(user, room, why))
  end
end

return {
  group = "/examples/services/room",

  start = function(app)
    tenure.spawn(function()
      for line in read_line do
        local user, room = line:gsub("^\u{FEFF}", ""):match "^%s*(%S+)%s+(%S.-)%s*$"
        if user then
          route(app.group, user, room)
        elseif line:find "%S" then
          tenure.log.warn(('expected "USER ROOM", not "%s"'):format(line))
        end
      end
      tenure.stop()
    end)
  end,

  membership_changed = function(event)
    if event.type ~= "updated" then
      print(("server %s %s"):format(event.member.id, event.type))
    end
  end,
}
