from stepfleet_cli.main import main

main()
