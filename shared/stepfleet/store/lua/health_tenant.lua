-- One tenant's runs by status: in all, and between each two of the given ids. Also for how many ms
-- its oldest due run has waited. Ids sort by time, so history needs no counter in any commit.
local index, statuses, bounds = args[1], cjson.decode(args[2]), {unpack(args, 3)}
local now, totals, spans, queued = clock.now(), {}, {}, {}

for n, status in ipairs(statuses) do
  local key = index .. ':status:' .. status
  totals[n] = redis.call('ZCARD', key)
  for i = 1, #bounds - 1 do
    spans[i] = spans[i] or {}
    spans[i][n] = redis.call('ZLEXCOUNT', key, '[' .. bounds[i], '(' .. bounds[i + 1])
  end
end

local tenant = string.match(index, '^(.*):runs$')
for i, id in ipairs(redis.call('ZRANGE', index .. ':status:queued', 0, 499)) do
  queued[i] = tenant .. ':run:' .. id
end
return {totals, spans, now - health.first_queued(queued, now)}
