from fdx.cli import main

raise SystemExit(main())
