-- Ids that are in every given index, newest first, and the cursor for the next page.
-- It walks the smallest index, and only so far, since Redis serves nobody else meanwhile.
local upper, lower, limit = args[1], args[2], tonumber(args[3])
local indexes = {unpack(args, 4)}
table.sort(indexes, function(a, b) return redis.call('ZCARD', a) < redis.call('ZCARD', b) end)

local function in_the_others(id)
  for i = 2, #indexes do
    if not redis.call('ZSCORE', indexes[i], id) then return false end
  end
  return true
end

local most = #indexes == 1 and limit + 1 or 5000
local walked = redis.call('ZRANGE', indexes[1], upper, lower, 'BYLEX', 'REV', 'LIMIT', 0, most)
local found = {}
for _, id in ipairs(walked) do
  if in_the_others(id) then
    if #found == limit then return {found, found[limit]} end
    found[#found + 1] = id
  end
end
return {found, #walked == most and walked[most]}
