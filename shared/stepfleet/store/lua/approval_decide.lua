-- Decides an approval if it is still pending. Returns 'decided', or the status that it has instead.
-- `attempt` names the request, so that a repeat after a lost answer is no second decision.
local key, attempt, status, decision, approver, edited = unpack(args)
local now, run, expires_at, decided_in = unpack(
  redis.call('HMGET', key, 'status', 'run', 'expires_at', 'attempt'))
if decided_in == attempt then return 'decided' end
if now ~= 'pending' then return now or 'erased' end

-- A deadline holds before cron comes by, and a cancel before the run ends.
if redis.call('SISMEMBER', cancels.pending(), run) == 1 then return 'cancelled' end
if tonumber(expires_at) <= clock.now() then
  approvals.lapse(key, 'expired')
  return 'expired'
end
redis.call('HSET', key, 'attempt', attempt)
approvals.close(key, status, decision, approver, edited == '1')
return 'decided'
