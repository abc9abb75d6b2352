-- JSON that Lua never opens, since cjson would round its large numbers.

-- One JSON object from a table and another object.
function raw.joined(fields, json)
  return string.sub(cjson.encode(fields), 1, -2) .. ',' .. string.sub(json, 2)
end
