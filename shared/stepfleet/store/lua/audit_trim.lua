-- Deletes some of one tenant's rows that are older than args[1] ms. False when none is left.
local cutoff = clock.now() - args[1]
local tenant = redis.call('ZRANGE', audit.tenants(), '-inf', cutoff, 'BYSCORE', 'LIMIT', 0, 1)[1]
if not tenant then return false end

local rows = tenant .. ':audit'
for _, entry in ipairs(redis.call('XRANGE', rows, '-', '+', 'COUNT', 500)) do
  local time, id = audit.time_and_id(entry[1])
  if time > cutoff then
    redis.call('ZADD', audit.tenants(), time, tenant)
    return true
  end
  local _, event_type, _, run_id = unpack(entry[2])
  for _, index in ipairs(audit.indexes(tenant, event_type, run_id)) do redis.call('ZREM', index, id) end
  redis.call('XDEL', rows, entry[1])
end
if redis.call('XLEN', rows) == 0 then
  redis.call('DEL', rows)
  redis.call('ZREM', audit.tenants(), tenant)
end
return true
