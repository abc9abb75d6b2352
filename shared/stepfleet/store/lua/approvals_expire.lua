-- Expires some of the approvals past their deadline. Its cost is that of those alone.
local late = redis.call('ZRANGE', approvals.deadlines(), '-inf', clock.now(), 'BYSCORE', 'LIMIT', 0, 100)
for _, key in ipairs(late) do approvals.lapse(key, 'expired') end
return #late
