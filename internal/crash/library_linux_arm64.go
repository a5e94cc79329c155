package crash

import _ "embed"

//go:embed handler/arm64.so
var library string
