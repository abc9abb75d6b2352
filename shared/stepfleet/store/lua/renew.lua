-- Extends each lease that still holds. A lease past its end holds until a sweep takes it.
local lease_end, counts = clock.now() + args[1], {}
for i = 2, #args, 2 do
  local run = args[i]
  local fence, status, signals = unpack(redis.call('HMGET', run, 'fence', 'status', 'signals'))
  local holds = fence == args[i + 1] and status == 'running'
  if holds then redis.call('ZADD', runs.due(), lease_end, run) end
  counts[#counts + 1] = holds and tonumber(signals or 0)
end
return counts
