audit.add(args[1], args[2], args[3], cjson.decode(args[4]))
