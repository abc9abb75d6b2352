--   <run>:peers  hash: by its path, each call to a peer whose result the run has yet to record

function effects.peer_called(run, path, call)
  redis.call('HSET', run .. ':peers', path, call)
end

function effects.peer_answered(run, path)
  redis.call('HDEL', run .. ':peers', path)
end

-- For a run that is ending. A cancel goes out as a delivery, which outlasts the run and any worker.
function peers.close_all(run)
  if redis.call('EXISTS', run .. ':peers') == 0 then return end
  local open = redis.call('HGETALL', run .. ':peers')
  for i = 1, #open, 2 do
    local call = cjson.decode(open[i + 1])
    runs.list_unknown(run, call.tool, open[i])
    if call.cancel then webhooks.schedule_for(call.cancel, run, 'peer.cancel', '{}') end
  end
  redis.call('DEL', run .. ':peers')
end
