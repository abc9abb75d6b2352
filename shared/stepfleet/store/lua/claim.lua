-- Gives a worker the runs whose turn it is, each with a lease and a new fence.
local worker, lease_ms, most, most_batch = args[1], args[2], tonumber(args[3]), tonumber(args[4])
local now, claims = clock.now(), {}

local function take(priority, count)
  for _, run in ipairs(ready.take(priority, count)) do
    redis.call('HSETNX', run, 'started_at', now)
    claims[#claims + 1] = leases.grant(run, worker, now + lease_ms)
  end
end

take('interactive', most)
take('batch', math.min(most - #claims, most_batch))
return claims
