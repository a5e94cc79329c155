// Dies of an uncaught exception that holds another.
#include <exception>
#include <stdexcept>

namespace app {
struct BadPlan : std::runtime_error {
	using std::runtime_error::runtime_error;
};
}

int main()
{
	try {
		throw std::out_of_range("no such device");
	} catch (...) {
		std::throw_with_nested(app::BadPlan("cannot load the engine"));
	}
}
