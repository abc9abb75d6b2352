-- Erases some of the runs that ended long enough ago, and returns how many. It stops once it has
-- deleted `most` runs, jobs and approvals, since Redis serves nobody else meanwhile.
local ended_by, most = clock.now() - args[1], tonumber(args[2])
local old = redis.call('ZRANGE', erase.finished(), '-inf', ended_by, 'BYSCORE', 'LIMIT', 0, most)
for count, run in ipairs(old) do
  most = most - 1 - jobs.count(run) - approvals.count(run)
  erase.run(run)
  if most <= 0 then return count end
end
return #old
