package cli

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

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

func (o *Options) listDelimiter() string {
	_, delimiter := o.firstSet([]string{"OMPI_MCA_mca_base_env_list_delimiter"})
	return cmp.Or(delimiter, ";")
}

// exportList yields to the flags, since the list is mostly a variable.
func (o *Options) exportList(v string) error {
	var env []string
	for pair := range strings.SplitSeq(v, o.listDelimiter()) {
		if pair = strings.TrimLeftFunc(pair, unicode.IsSpace); !strings.Contains(pair, "=") {
			pair = strings.TrimSpace(pair)
		}
		if pair == "" {
			continue
		}
		if err := o.export(&env, pair); err != nil {
			return err
		}
	}
	o.Job.ForceEnv = append(env, o.Job.ForceEnv...)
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
		value, ok := rankenv.Lookup(o.environ, name)
		if ok && rankenv.DescribesHost(name) { // which is not inherited on other hosts
			o.Job.ForceEnv = slices.Insert(o.Job.ForceEnv, 0, name+"="+value)
		} else if ok {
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

// applyPrefix comes when the variables are complete, since -x PATH must not undo it.
func (o *Options) applyPrefix() {
	if o.prefix == "" {
		return
	}
	for _, v := range [][2]string{{"PATH", "bin"}, {"LD_LIBRARY_PATH", "lib"}} {
		before := func(old string) string {
			return strings.TrimSuffix(v[0]+"="+filepath.Join(o.prefix, v[1])+":"+old, ":")
		}
		old, _ := rankenv.Lookup(slices.Concat(o.environ, o.Job.ForceEnv), v[0])
		o.Job.ForceEnv = append(o.Job.ForceEnv, before(old))
		for i := range o.segments {
			if old, ok := rankenv.Lookup(o.segments[i].ForceEnv, v[0]); ok {
				o.segments[i].ForceEnv = append(o.segments[i].ForceEnv, before(old))
			}
		}
	}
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
