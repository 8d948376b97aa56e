-- Usage: seeds.lua TARGET DIRECTORY
-- Writes the inputs that a target starts from: good examples, and any that once made it fail.
local UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"

local seeds = {
  addresses = { "a:2181, b:2181/app/x", "[::1]:2181,[fe80::1%lo]", "\xEF\xBB\xBF10.0.0.1:1\r\n", "::1", "zk://a", "u:p@a" },
  paths = { "/a/b", "/a.lease/b", "/caf\u{e9}/\u{20ac}/\u{1F600}", "/a/../", "timout timeout" },
  names = {
    "_c_" .. UUID .. "-t10000-latch-0000000001",
    "_c_" .. UUID .. "-lock--2147483648",
    "0123456789abcdef0123456789abcdef__lock__0000000002",
    "10000",
    UUID,
  },
  -- Connected, told to stand, joined, listed alone, given its token and its claim, and then renewing.
  contender = { "\0\x82\x88" .. "\0\0\1\0" .. "\30\0\1\1\1" .. "\40\0\1\0" .. "\0\0\1\0" .. "\x87\50" },
  discovery = {
    [=[{"name":"s","id":"i","address":"127.0.0.1","port":21080,"sslPort":null,"payload":["java.util.ArrayList",[1.5,"\u00e9"]],
       "registrationTimeUTC":5,"serviceType":"DYNAMIC","enabled":false,"load":{"a":1e3},"capacity":2,
       "uriSpec":{"parts":[{"value":"scheme","variable":true},{"value":"://","variable":false}]}}]=],
    [[{"id":"i","uriSpec":"{a}","load":0.1,"payload":{"@class":"java.util.HashMap"}}]],
  },
  zookeeper = {},
}

-- The first byte chooses the users. Zeros and ones are plain successes, and ones fill the listings.
for _, users in ipairs { 1, 2, 4, 8, 9, 16, 40, 127 } do
  table.insert(seeds.zookeeper, string.char(users) .. ("\0"):rep(60) .. "\xE8")
  table.insert(seeds.zookeeper, string.char(users) .. ("\0\0\2\2"):rep(30) .. "\xE8")
end

for number, seed in ipairs(assert(seeds[arg[1]], "this target has no seeds")) do
  local file <close> = assert(io.open(("%s/seed-%d"):format(arg[2], number), "wb"))
  assert(file:write(seed))
end
