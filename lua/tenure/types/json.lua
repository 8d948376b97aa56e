---@meta

---@class tenure.json
---@field null lightuserdata JSON's null.
local json = {}

---Writes a value as JSON, with keys in order. Raises for what JSON cannot hold.
---@param value any
---@param options? { pretty?: boolean }
---@return string
function json.encode(value, options) end

---Reads one JSON value.
---@param text string
---@return any value nil on failure
---@return string? message
---@return string? code
function json.decode(text) end

---Marks a table as a list, so that it is written as `[]` when it is empty.
---@param list? table
---@return table
function json.array(list) end
