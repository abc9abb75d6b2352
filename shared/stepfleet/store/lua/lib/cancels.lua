--   <prefix>:cancelling  set of the runs that were told to stop and have yet to end

function cancels.pending()
  return prefix .. ':cancelling'
end

function cancels.request(run)
  if redis.call('SADD', cancels.pending(), run) == 1 then runs.signal(run, '["cancel",null]') end
end
