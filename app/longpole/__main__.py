from longpole.cli.main import main

main()
