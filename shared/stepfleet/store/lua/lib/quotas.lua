-- How many runs a tenant may start. A rate is a bucket that holds a minute's worth.
--   <tenant>:rate, <tenant>:anonymous-rate  when the bucket will be full again; gone by then

local MINUTE, LIVE_RETRY_MS = 60000, 5000

local function live_runs(tenant)
  local index = tenant .. ':runs:status:'
  return redis.call('ZCARD', index .. 'queued') + redis.call('ZCARD', index .. 'running')
    + redis.call('ZCARD', index .. 'waiting')
end

local function bucket(key, per_minute, code, now)
  local full_at = math.max(tonumber(redis.call('GET', key) or 0), now) + MINUTE / per_minute
  return {key = key, code = code, full_at = full_at, wait = math.floor(full_at - now - MINUTE)}
end

-- Counts one new run. If there is no room, it counts nothing and gives {code, ms to wait}.
function quotas.take(tenant, terms)
  local most_live, per_minute, most_bytes, anonymous_per_minute = unpack(cjson.decode(terms))
  if live_runs(tenant) >= most_live then return {'too_many_live_runs', LIVE_RETRY_MS} end
  if artifacts.bytes(tenant) >= most_bytes then return {'artifacts_full', MINUTE} end
  local now = clock.now()
  local buckets = {bucket(tenant .. ':rate', per_minute, 'rate_limited', now)}
  if anonymous_per_minute then
    buckets[2] =
      bucket(tenant .. ':anonymous-rate', anonymous_per_minute, 'anonymous_rate_limited', now)
  end
  for _, each in ipairs(buckets) do
    if each.wait > 0 then return {each.code, each.wait} end
  end
  for _, each in ipairs(buckets) do
    local full_at = string.format('%.4f', each.full_at)
    redis.call('SET', each.key, full_at, 'PX', math.ceil(each.full_at - now))
  end
end
