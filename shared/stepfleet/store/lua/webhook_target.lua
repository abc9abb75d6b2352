-- Sets one named target of a run, or with '' removes it.
local run, name, json, most = unpack(args)
local status = redis.call('HGET', run, 'status')
if not status then return 'no_run' end

local targets = webhooks.targets(run)
local earlier, target = targets[name], json ~= '' and cjson.decode(json) or nil
targets[name] = target
local count = 0
for _ in pairs(targets) do count = count + 1 end
if count > tonumber(most) then return 'too_many' end
redis.call('HSET', run, 'webhooks', cjson.encode(targets))

-- The run may have asked for approval, or ended, between its submission and this call.
if target and not earlier then
  approvals.tell_pending(target, run)
  if not runs.is_live(status) then webhooks.schedule_for(target, run, 'run.' .. status) end
end
return 'set'
