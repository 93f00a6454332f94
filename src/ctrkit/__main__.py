from ctrkit.cli.app import main

main()
