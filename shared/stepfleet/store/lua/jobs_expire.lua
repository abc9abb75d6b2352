-- Expires some of the jobs past their deadline. Its cost is that of those jobs alone.
local late = redis.call('ZRANGE', jobs.key('deadlines'), '-inf', clock.now(), 'BYSCORE', 'LIMIT', 0, 100)
for _, key in ipairs(late) do jobs.expire(jobs.read(key)) end
return #late
