package cli

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/golaunch/golaunch/internal/rankenv"
)

// export adds NAME=VALUE to env, or our own value of NAME, or of every name
// that starts as NAME* does. Values may be secrets, so no message shows one.
func (o *Options) export(env *[]string, pair string) error {
	name, _, hasValue := strings.Cut(pair, "=")
	prefix, isPattern := strings.CutSuffix(name, "*")
	switch {
	case name == "" || name[0] == '-':
		return errors.New("the variable's name is missing; write NAME=VALUE")
	case strings.ContainsAny(name, " \t\n"):
		return errors.New("the variable's name contains a space; write NAME=VALUE")
	case hasValue:
		*env = append(*env, pair)
	case isPattern:
		for _, pair := range o.environ {
			if strings.HasPrefix(pair, prefix) {
				*env = append(*env, pair)
			}
		}
	default:
		if value, ok := rankenv.Lookup(o.environ, name); ok {
			*env = append(*env, name+"="+value)
		} else {
			o.Warnings = append(o.Warnings, "-x "+name+" has no effect, because that variable is not set")
		}
	}
	return nil
}

func (o *Options) exportList(v string) error {
	for pair := range strings.FieldsFuncSeq(v, func(c rune) bool { return c == ';' }) {
		if err := o.export(&o.Job.ForceEnv, strings.TrimSpace(pair)); err != nil {
			return err
		}
	}
	return nil
}

func (o *Options) setGlobal(pair string) error {
	// Intel's launcher takes its own settings from -genv too.
	if name, value, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "I_MPI_") {
		o.settings[name] = value
	}
	return o.export(&o.Job.ForceEnv, pair)
}

// mca makes a flag that passes a setting to the ranks' library. The few that
// are meant for a launcher act here too, as their variables do.
func mca(prefix string) setter {
	return func(o *Options, pair string) error {
		key, value, _ := strings.Cut(pair, "=")
		if key == "" {
			return errors.New("the setting's name is missing; write KEY VALUE")
		}
		o.settings[prefix+key] = value
		return o.export(&o.Job.ForceEnv, prefix+pair)
	}
}

// libraryKey makes a flag that is short for --mca with one key.
func libraryKey(key string) setter {
	return func(o *Options, v string) error { return mca("OMPI_MCA_")(o, key+"="+v) }
}

func (o *Options) displayTransports(when string) error {
	const key = "ompi_display_comm"
	return libraryKey(key)(o, strings.TrimPrefix(o.settings["OMPI_MCA_"+key]+","+when, ","))
}

// keepOnly limits what ranks inherit.
func (o *Options) keepOnly(names string) error {
	if o.Job.Env == nil {
		o.Job.Env = []string{}
	}
	for name := range strings.SplitSeq(names, ",") {
		if value, ok := rankenv.Lookup(o.environ, name); ok {
			o.Job.Env = append(o.Job.Env, name+"="+value)
		}
	}
	return nil
}

// keepPath adds PATH to what keepOnly has left, since programs are found on it. A login has its own.
func (o *Options) keepPath() {
	if path, ok := rankenv.Lookup(o.environ, "PATH"); ok && o.Job.Env != nil && !o.Job.LoginEnv {
		o.Job.Env = slices.Insert(o.Job.Env, 0, "PATH="+path)
	}
}

func (o *Options) setPrefix(dir string) error {
	for _, v := range [][2]string{{"PATH", "bin"}, {"LD_LIBRARY_PATH", "lib"}} {
		name, path := v[0], filepath.Join(dir, v[1])
		if old, _ := rankenv.Lookup(o.environ, name); old != "" {
			path += ":" + old
		}
		o.Job.ForceEnv = append(o.Job.ForceEnv, name+"="+path)
	}
	return nil
}

func (o *Options) setRankEnv(v string) error {
	v = strings.ReplaceAll(strings.ToLower(v), " ", "")
	switch v {
	case "all":
		o.Job.RankEnv = nil
	case "none":
		o.Job.RankEnv = []string{}
	default:
		o.Job.RankEnv = strings.Split(v, ",") // the launcher checks the names
	}
	return nil
}

// interfaceEnv tells each library of --iface, unless the user has told it
// otherwise. UCX_NET_DEVICES is left alone: it would turn InfiniBand off.
func (o *Options) interfaceEnv() (env []string) {
	if o.iface == "" {
		return nil
	}
	user := slices.Concat(o.environ, o.Job.ForceEnv)
	for _, s := range o.segments {
		user = append(user, s.ForceEnv...)
	}
	for _, name := range []string{
		"OMPI_MCA_btl_tcp_if_include", "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "FI_TCP_IFACE", "FI_SOCKETS_IFACE",
		"NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME",
	} {
		_, set := rankenv.Lookup(user, name)
		// Open MPI refuses to have both a list to include and one to exclude.
		_, excluded := rankenv.Lookup(user, strings.Replace(name, "_include", "_exclude", 1))
		if !set && !excluded {
			env = append(env, name+"="+o.iface)
		}
	}
	return env
}
