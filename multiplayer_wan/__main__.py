from multiplayer_wan.cli.main import main

main()
