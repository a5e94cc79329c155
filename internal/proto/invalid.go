package proto

import (
	"fmt"
	"reflect"
)

// Invalid returns the error for a host whose daemon has sent m, and must not have.
func Invalid(m Message, why error) error {
	return fmt.Errorf("its daemon sent an invalid %s message: %w; check that nothing else writes to its link, and report it if not", reflect.TypeOf(m).Elem().Name(), why)
}
