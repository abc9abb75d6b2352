-- What a run's branches wait for, sorted by path, so that stopping some does not search them all.
--   <run>:open:<kind>  the path and the key of each open job or approval; empty once the run ends

local function index(run, kind)
  return run .. ':open:' .. kind
end

function places.add(run, kind, path, key)
  redis.call('ZADD', index(run, kind), 0, path .. '\n' .. key)
end

function places.remove(run, kind, path, key)
  redis.call('ZREM', index(run, kind), path .. '\n' .. key)
end

-- The keys of those beneath `path`. No UTF-8 text has the byte 255.
function places.beneath(run, kind, path)
  local start = path == '' and '' or path .. '/'
  local found = redis.call('ZRANGE', index(run, kind), '[' .. start, '(' .. start .. '\255', 'BYLEX')
  for i, member in ipairs(found) do found[i] = string.match(member, '^.*\n(.*)$') end
  return found
end
