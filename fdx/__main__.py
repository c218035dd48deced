from fdx.commands.main import main

raise SystemExit(main())
