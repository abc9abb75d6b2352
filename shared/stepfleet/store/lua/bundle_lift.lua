local signer, fleet = unpack(args)
if redis.call('DEL', signer) == 0 then return 0 end
audit.add(fleet, 'bundle_lifted', '{}')
return 1
